basic_stores = files(
  'store.cpp', 'listing_feed.cpp', 'table.cpp', 'mem.cpp',
  'file/feed.cpp', 'file/files.cpp', 'file/futex_file.cpp', 'file/journal.cpp', 'file/leases.cpp',
  'file/records.cpp', 'file/store.cpp', 'file/sweeper.cpp',
)
absent_server = files('http/absent.cpp')
lib_sources += basic_stores
lib_deps += zlib_dep

# Each of these needs libcurl, and one library of its own. libevent_openssl brings libevent.
optional_stores = {
  'http': [
    'libevent_openssl', '>=2.1.12',
    files('http/routes.cpp', 'http/server.cpp', 'http/store.cpp', 'http/tls.cpp'),
  ],
  'redis': ['hiredis', '>=0.14', files('redis/connection.cpp', 'redis/store.cpp')],
  'etcd': ['libcrypto', '>=1.1', files('etcd/cluster.cpp', 'etcd/store.cpp')],
}
built_stores = []
store_args = []
foreach name, store : optional_stores
  curl_dep = dependency('libcurl', version: '>=7.80', required: get_option(name))
  store_dep = dependency(store[0], version: store[1], required: get_option(name),
                         include_type: 'system')
  if curl_dep.found() and store_dep.found()
    built_stores += name
    store_args += '-DFARPOINT_HAVE_' + name.to_upper()
    lib_sources += store[2]
    lib_deps += [curl_dep, store_dep]
  endif
endforeach
lib_args += store_args

if built_stores.length() > 0
  lib_sources += files(
    'remote/calls.cpp', 'remote/curl_failure.cpp', 'remote/curl_session.cpp',
    'remote/http_client.cpp', 'remote/lookup.cpp', 'remote/url.cpp',
  )
endif
if 'http' not in built_stores
  lib_sources += absent_server
endif
summary('stores', ['mem', 'file'] + built_stores, list_sep: ', ')
