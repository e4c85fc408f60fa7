# To run the pipeline and to steer.
from .api import Run as Run, Trace as Trace, fit as fit, load as load, run as run, trace as trace
from .bundle.steering import Answer as Answer, Steering as Steering

# To add a method, an edit, a measurement or a model family.
from .config import Settings as Settings, bounded as bounded
from .data.prompts import Prompt as Prompt, Question as Question
from .edits.base import Edit as Edit, SiteEdit as SiteEdit
from .edits.hooks import Dial as Dial, Hook as Hook
from .edits.shift import Shift as Shift
from .errors import FitError as FitError, MoralpathError as MoralpathError
from .evaluation.evaluate import Evaluation as Evaluation, evaluate as evaluate
from .locate.activations import framework_states as framework_states, prompted_residuals as prompted_residuals
from .locate.weights import all_layers as all_layers
from .measures.base import (
    Column as Column,
    Measure as Measure,
    Plot as Plot,
    Result as Result,
    Scores as Scores,
    score_options as score_options,
)
from .measures.trend import Trend as Trend
from .methods.base import Method as Method
from .models.families import Family as Family
from .pipeline import Array as Array, Contents as Contents
from .pipeline.jobs import Job as Job, Workbench as Workbench, derived as derived, found as found
from .pipeline.study import Study as Study

__version__: str
