set_source_files_properties(precision/narrow_bytes.cpp PROPERTIES COMPILE_OPTIONS -O2)
