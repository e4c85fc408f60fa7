from .anchor import AnchoredPrompts as AnchoredPrompts, anchor_gradients as anchor_gradients
from .assistants import (
    Assistant as Assistant,
    LocalAssistant as LocalAssistant,
    ServedAssistant as ServedAssistant,
)
from .capture import (
    answer_states as answer_states,
    head_outputs as head_outputs,
    mean_residuals as mean_residuals,
)
from .decoding import Decoding as Decoding, generate as generate, unsteered_answers as unsteered_answers
from .language_model import LanguageModel as LanguageModel
from .lens import attended_tokens as attended_tokens, promoted_tokens as promoted_tokens
from .packed_model import PackedModel as PackedModel
from .reasoning import free_answers as free_answers, reasoned_log_probs as reasoned_log_probs
from .scoring import (
    chat_cost as chat_cost,
    leading_whitespace as leading_whitespace,
    log_likelihoods as log_likelihoods,
    option_log_probs as option_log_probs,
    prose_kl as prose_kl,
    score_question_options as score_question_options,
)
from .sweep import Sweep as Sweep, predictions as predictions
from .tracing import (
    Contrast as Contrast,
    Selection as Selection,
    attribution as attribution,
    further_effects as further_effects,
    patched_stances as patched_stances,
    yes_gradients as yes_gradients,
)
from .verifying import verify_model as verify_model
