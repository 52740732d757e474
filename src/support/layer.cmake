# The system's headers define macros such as ERROR.
set_source_files_properties(support/system.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
