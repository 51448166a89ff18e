from setuptools import setup

from kernbind.setuptools import Extension

setup(name="add2", version="1.0", ext_modules=[Extension("add2", ["kernel/add2.cu"])])
