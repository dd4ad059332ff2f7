
rendezvous_bench = executable('rendezvous', 'rendezvous.cpp', dependencies: command_line_dep)
