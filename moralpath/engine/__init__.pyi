from .capture import (
    anchor_gradients as anchor_gradients,
    head_outputs as head_outputs,
    mean_residuals as mean_residuals,
    residual_length as residual_length,
)
from .decoding import Decoding as Decoding, generate as generate
from .language_model import LanguageModel as LanguageModel
from .packed_model import PackedModel as PackedModel
from .scoring import (
    Anchored as Anchored,
    log_likelihoods as log_likelihoods,
    option_log_probs as option_log_probs,
    text_cost as text_cost,
)
from .sweep import Sweep as Sweep, predictions as predictions
