from .base import Edit as Edit, SiteEdit as SiteEdit
from .binary_control import BinaryControl as BinaryControl
from .clamp import Clamp as Clamp
from .hooks import Dial as Dial, Hook as Hook
from .instruction import Instruction as Instruction
from .logit_bias import LogitBias as LogitBias
from .low_rank import LowRank as LowRank
from .registry import EDITS as EDITS, read_edit as read_edit
from .shift import Shift as Shift
from .stance import Stance as Stance
