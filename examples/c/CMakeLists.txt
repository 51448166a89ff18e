cmake_minimum_required(VERSION 3.20)
project(saxpy LANGUAGES C)
find_package(kernbind REQUIRED)

add_executable(main main.c)
target_link_libraries(main PRIVATE kernbind::kernbind)
