cmake_minimum_required(VERSION 3.20)
project(add2 LANGUAGES NONE)
find_package(kernbind REQUIRED)

kernbind_add_module(add2 kernel/add2.cu)
