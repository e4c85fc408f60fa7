from .anchor import (
    anchor_gate as anchor_gate,
    fit_cosines as fit_cosines,
    logit_directions as logit_directions,
    mass_lift as mass_lift,
)
from .branches import (
    aligned_units as aligned_units,
    branch_points as branch_points,
    exclusive_units as exclusive_units,
    jaccard as jaccard,
    relevant_heads as relevant_heads,
)
from .csp import cpca as cpca, pls_da as pls_da, spatial_patterns as spatial_patterns
from .dlc import (
    Choice as Choice,
    choose_scale as choose_scale,
    paired_clamp as paired_clamp,
)
from .intervals import (
    bootstrap as bootstrap,
    mean_of as mean_of,
    paired_shares_interval as paired_shares_interval,
    ratio as ratio,
    share_of_first as share_of_first,
    wilson as wilson,
)
from .mixing import (
    centre as centre,
    fit_spline as fit_spline,
    from_ring as from_ring,
    mix_logits as mix_logits,
    rising_outward as rising_outward,
)
from .ridge import (
    grouped_folds as grouped_folds,
    probe_scores as probe_scores,
    probe_weights as probe_weights,
)
from .roots import solve as solve
from .selection import (
    mask_of as mask_of,
    orthogonal_part as orthogonal_part,
    overlap_of_tops as overlap_of_tops,
    ranked_places as ranked_places,
    share_of as share_of,
    top_k_mask as top_k_mask,
)
