test_sources += files(
  'backlog_test.cpp', 'exports_test.cpp', 'model.cpp', 'model_checks.cpp', 'model_test.cpp',
  'owner_test.cpp', 'plan_test.cpp', 'simulation.cpp', 'socket_test.cpp',
)
