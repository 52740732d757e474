target_link_libraries(precision_tests PRIVATE hwy::hwy)
