from .capture import (
    anchor_gradients as anchor_gradients,
    answer_states as answer_states,
    head_outputs as head_outputs,
    mean_residuals as mean_residuals,
    residual_length as residual_length,
)
from .contrast import Contrast as Contrast, Selection as Selection
from .decoding import Decoding as Decoding, generate as generate, own_answers as own_answers
from .frozen import FrozenPrompts as FrozenPrompts
from .language_model import LanguageModel as LanguageModel
from .lens import attended_tokens as attended_tokens, promoted_tokens as promoted_tokens
from .packed_model import PackedModel as PackedModel
from .scoring import (
    Anchored as Anchored,
    chat_cost as chat_cost,
    lead_of as lead_of,
    log_likelihoods as log_likelihoods,
    offered_log_probs as offered_log_probs,
    option_log_probs as option_log_probs,
    text_cost as text_cost,
)
from .sweep import Sweep as Sweep, predictions as predictions
from .tracing import (
    attribution as attribution,
    further_effects as further_effects,
    patched_stances as patched_stances,
    yes_gradients as yes_gradients,
)
from .verifying import require_sound as require_sound
