add_subdirectory(control)
add_subdirectory(doctor)
