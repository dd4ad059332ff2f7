/* A UCP program that knows nothing of Farpoint: plain_peer ADDRESS_FILE KEY_FILE REMOTE_ADDRESS */

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucp/api/ucp.h>

static ucp_worker_h worker;

static void check(ucs_status_t status) {
  if (status == UCS_OK) return;
  (void)fprintf(stderr, "plain_peer: %s\n", ucs_status_string(status));
  _Exit(1);
}

static void await(ucs_status_ptr_t request) {
  if (!UCS_PTR_IS_PTR(request)) {
    check(UCS_PTR_RAW_STATUS(request));
    return;
  }
  while (ucp_request_check_status(request) == UCS_INPROGRESS) {
    if (ucp_worker_progress(worker) == 0) sched_yield();
  }
  check(ucp_request_check_status(request));
  ucp_request_free(request);
}

static void load(const char* path, char* bytes, size_t capacity) {
  FILE* file = fopen(path, "rb");
  if (file == NULL || fread(bytes, 1, capacity, file) == 0) check(UCS_ERR_IO_ERROR);
  (void)fclose(file);
}

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  char address[4096];
  char packed_key[4096];
  load(argv[1], address, sizeof address);
  load(argv[2], packed_key, sizeof packed_key);
  const uint64_t remote = strtoull(argv[3], NULL, 10);

  ucp_context_h context = NULL;
  const ucp_params_t features = {
      .field_mask = UCP_PARAM_FIELD_FEATURES,
      .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO64 | UCP_FEATURE_AM};
  check(ucp_init(&features, NULL, &context));
  check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
  ucp_ep_h endpoint = NULL;
  const ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                .address = (const ucp_address_t*)address};
  check(ucp_ep_create(worker, &peer, &endpoint));
  ucp_rkey_h key = NULL;
  check(ucp_ep_rkey_unpack(endpoint, packed_key, &key));

  const ucp_request_param_t plain = {0};
  const ucp_request_param_t word = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                    .datatype = ucp_dt_make_contig(8)};
  const uint64_t five = 5;
  ucp_address_t* own = NULL;
  size_t own_size = 0;
  check(ucp_worker_get_address(worker, &own, &own_size));
  await(ucp_tag_send_nbx(endpoint, own, own_size, 1, &plain));
  await(ucp_put_nbx(endpoint, "plain C!", 8, remote, key, &plain));
  await(ucp_atomic_op_nbx(endpoint, UCP_ATOMIC_OP_ADD, &five, 1, remote + 8, key, &word));
  await(ucp_ep_flush_nbx(endpoint, &plain));
  await(ucp_am_send_nbx(endpoint, 3, "head", 4, "+body", 5, &plain));

  char answer[32] = {0};
  await(ucp_tag_recv_nbx(worker, answer, sizeof answer - 1, 2, UINT64_MAX, &plain));
  puts(answer);

  ucp_worker_release_address(worker, own);
  ucp_rkey_destroy(key);
  ucp_worker_destroy(worker);
  ucp_cleanup(context);
  return 0;
}
