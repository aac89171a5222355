# The public names. `__init__.py` reads this list, and so do type checkers.
from . import cuda as cuda
from . import gemm as gemm
from . import measure as measure
from . import testing as testing
from . import tiles as tiles
from .analysis.checks import CHECKS as CHECKS
from .api.comparing import compare as compare
from .api.fragments import ldmatrix as ldmatrix
from .api.fragments import stmatrix as stmatrix
from .api.instruction import Instruction as Instruction
from .api.instruction import instruction as instruction
from .api.instruction import instructions as instructions
from .api.kernel import Kernel as Kernel
from .api.kernel import load_kernel as load_kernel
from .api.matmul import matmul as matmul
from .api.matmul import pack as pack
from .api.matmul import syrk as syrk
from .api.operand import Operand as Operand
from .api.wave import Program as Program
from .api.wave import Wave as Wave
from .api.wave import assemble as assemble
from .errors import EmuError as EmuError
from .errors import EmuWarning as EmuWarning
from .isa.evidence import ArithmeticEvidence as ArithmeticEvidence
from .isa.evidence import LayoutEvidence as LayoutEvidence
from .matrix.path import force_scalar as force_scalar
from .matrix.scaling import dequantize as dequantize
from .matrix.scaling import quantize as quantize
from .matrix.sparsity import compress as compress
from .matrix.sparsity import expand as expand
from .ptx.tensor_map import tensor_map as tensor_map
from .triton.context import device as device
from .triton.emulated import emulate as emulate
from .views.explorer import explorer_page as explorer_page

__version__: str
