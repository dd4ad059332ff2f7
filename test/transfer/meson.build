test_sources += files('owner_test.cpp', 'plan_test.cpp')
