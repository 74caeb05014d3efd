# The tests of src/probe and src/diagnosis.
