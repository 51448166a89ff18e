# Writes src/guest as C arrays, so that the library needs no data folder, and a hash of every
# source, so that a changed kernbind never takes another's cache entries.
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
