test_sources += files('support_test.cpp')
