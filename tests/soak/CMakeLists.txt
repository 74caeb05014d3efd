# The soak itself is run by hand.
add_test(NAME soak.flatness COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/flatness_test.sh)
set_tests_properties(soak.flatness PROPERTIES LABELS unit TIMEOUT 60)
