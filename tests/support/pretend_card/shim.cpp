// Makes torch's C++ side accept the device cuda:0. It brings no kernels: card.py runs the CPU's.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace at {

struct OnlyDevice : c10::impl::NoOpDeviceGuardImpl<kCUDA> {
  Device getDevice() const override { return {kCUDA, 0}; }
  Device exchangeDevice(Device) const override { return getDevice(); }
  Stream getStream(Device device) const noexcept override { return Stream(Stream::DEFAULT, {kCUDA, 0}); }
  Stream exchangeStream(Stream stream) const noexcept override { return stream; }
};
C10_REGISTER_GUARD_IMPL(CUDA, OnlyDevice);

struct CUDAHooks : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs) {}
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return false; }
  void init() const override {}
};
REGISTER_CUDA_HOOKS(CUDAHooks);

}  // namespace at
