"""numba.cuda's names for the errors of the host."""

from warmjit._base.errors import DeviceError, NoDeviceError

#: What is raised when there is no GPU.
CudaSupportError = NoDeviceError
#: What the driver's failures raise. warmjit refuses some launches before the driver would, such as
#: a cooperative one that does not fit, so this has to catch its own errors too.
CudaAPIError = DeviceError
