# Generates a C file that embeds src/guest as arrays, so that the core needs no data folder. It also
# defines kb_build_id, a hash of all of src/, so that different builds never share cache entries.
file(GLOB_RECURSE paths RELATIVE "${SOURCE}" "${SOURCE}/*")
list(SORT paths)
set(count 0)
foreach(path IN LISTS paths)
  file(SHA1 "${SOURCE}/${path}" digest)
  string(APPEND digests "${digest}")
  if(path MATCHES "^guest/(.*)")
    string(APPEND rows "    {\"${CMAKE_MATCH_1}\", file_${count}},\n")
    file(READ "${SOURCE}/${path}" bytes HEX)
    string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
    string(APPEND arrays "static const unsigned char file_${count}[] = {${bytes}0};\n")
    math(EXPR count "${count} + 1")
  endif()
endforeach()
string(SHA1 id "${digests}")
file(WRITE "${OUTPUT}" "#include \"compile/job.h\"\n${arrays}"
     "const kb_guest_file kb_guest_files[] = {\n${rows}    {0, 0}};\n"
     "const char kb_build_id[] = \"${id}\";\n")
