test_sources += node_fixture + files('litmus_test.cpp', 'lock_test.cpp', 'space_test.cpp', 'trio.cpp')
test_depends += [hash_table_example, global_bench]
