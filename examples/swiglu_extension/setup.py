from setuptools import setup

from kernbind.cpp_extension import BuildExtension, CUDAExtension  # Was torch.utils.cpp_extension.

setup(
    name="swiglu",
    version="1.0",
    packages=["swiglu"],
    ext_modules=[CUDAExtension("swiglu._C", ["csrc/swiglu.cu"])],
    cmdclass={"build_ext": BuildExtension},
    install_requires=["torch"],
)
