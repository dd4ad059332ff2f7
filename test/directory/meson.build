test_sources += files('directory_test.cpp', 'member.cpp', 'membership_test.cpp', 'records_test.cpp')
