test_sources += node_fixture + files(
  'cache_test.cpp', 'heal_test.cpp', 'home_test.cpp', 'litmus_test.cpp', 'lock_test.cpp',
  'map_test.cpp', 'schedule.cpp', 'schedule_test.cpp', 'space_test.cpp', 'trio.cpp',
)
test_depends += [hash_table_example, global_bench, global_cache_bench]
