from .listing import default_kernel as default_kernel
from .listing import kernels as kernels
from .packed import Packed as Packed
