/* The extension "sharing", for a kind of device whose memory other libraries in the process can use too. */
#ifndef TENON_PLUGIN_SHARING_H
#define TENON_PLUGIN_SHARING_H

#include <tenon/plugin/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tenon_sharing_extension {
    size_t struct_size;
    /* Waits for the work on all of the device's streams, whoever made them. It may be called on another library's
     * thread, so it needs no `activate` and leaves the thread's current device as it was. */
    tenon_status (*synchronize_all)(void* device);
} tenon_sharing_extension;

#ifdef __cplusplus
}
#endif

#endif
