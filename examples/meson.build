
# test/rendezvous runs these, and the conformance suite on the module.
store_examples = [
  executable('own_store', 'own_store.cpp', 'map_store.cpp', dependencies: farpoint_dep),
  shared_module('map_store', 'map_store.cpp', include_directories: public_includes),
  executable('store_owner', 'store_owner.cpp', dependencies: farpoint_dep),
  executable('store_writer', 'store_writer.cpp', dependencies: farpoint_dep),
]
# test/tools runs these.
node_examples = []
foreach name : ['owner', 'writer', 'node_tour', 'kv_cache', 'coroutines']
  node_examples += executable(name, name + '.cpp', dependencies: farpoint_dep)
endforeach
# test/global runs this.
hash_table_example = executable('hash_table', 'hash_table.cpp', dependencies: farpoint_dep)
