# Spells the files of python/runners/ as the C array of harness/subject/runtimes/adapters.h.
file(GLOB adapters CONFIGURE_DEPENDS python/runners/*.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${adapters})
set(adapter_rows "")
foreach(adapter ${adapters})
  get_filename_component(adapter_name ${adapter} NAME)
  file(READ ${adapter} adapter_bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," adapter_bytes ${adapter_bytes})
  string(APPEND adapter_rows "{\"${adapter_name}\", (const unsigned char[]){${adapter_bytes}0}},\n")
endforeach()
file(CONFIGURE OUTPUT ${generated}/adapters.c CONTENT
     "#include \"harness/subject/runtimes/adapters.h\"\nconst QcAdapterFile QC_ADAPTER_FILES[] = {\n${adapter_rows}{0}};\n")
list(APPEND sources ${generated}/adapters.c)
