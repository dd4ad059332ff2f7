test_sources += files('base_test.cpp', 'support_test.cpp')
