from .anchor import (
    anchor_direction as anchor_direction,
    anchor_gate as anchor_gate,
    anchor_line as anchor_line,
    least_slope as least_slope,
    mass_lift as mass_lift,
)
from .branches import (
    branch_points as branch_points,
    exclusive_units as exclusive_units,
    relevant_heads as relevant_heads,
)
from .contrasts import cpca as cpca, pls_da as pls_da
from .csp import spatial_patterns as spatial_patterns
from .dlc import log_odds as log_odds, paired_clamp as paired_clamp
from .ffn import aligned_units as aligned_units, jaccard as jaccard
from .intervals import (
    bootstrap as bootstrap,
    ratio as ratio,
    share_of_first as share_of_first,
    wilson as wilson,
)
from .mixing import (
    affine_fit as affine_fit,
    centre as centre,
    from_ring as from_ring,
    logit_plane as logit_plane,
)
from .ridge import probe_scores as probe_scores, probe_weights as probe_weights
from .roots import solve as solve
from .scale import Choice as Choice, choose_scale as choose_scale, probing_targets as probing_targets
from .selection import (
    mask_of as mask_of,
    orthogonal_part as orthogonal_part,
    overlap_of_tops as overlap_of_tops,
    top_k_mask as top_k_mask,
)
