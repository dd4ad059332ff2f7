test_sources += files('formats_test.cpp')
