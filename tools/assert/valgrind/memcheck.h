/*
 * Lets AddressSanitizer see inside memory contexts.
 *
 * The sanitizer knows only malloc's blocks, so it would miss a read past a palloc'd chunk or from a
 * freed one.  PostgreSQL's allocators already tell Valgrind which bytes may be touched.  They are
 * compiled with this file in place of Valgrind's header, and so tell the sanitizer instead.
 */
#include <sanitizer/asan_interface.h>

#define VALGRIND_MAKE_MEM_NOACCESS __asan_poison_memory_region
#define VALGRIND_MAKE_MEM_DEFINED __asan_unpoison_memory_region
#define VALGRIND_MAKE_MEM_UNDEFINED __asan_unpoison_memory_region
#define VALGRIND_MEMPOOL_ALLOC(context, chunk, size) __asan_unpoison_memory_region(chunk, size)
#define VALGRIND_MEMPOOL_CHANGE(context, old, new, size) __asan_unpoison_memory_region(new, size)

/* With assertions on, freed memory is wiped, and the wiping marks it as not to be touched. */
#define VALGRIND_MEMPOOL_FREE(context, chunk) ((void) 0)
#define VALGRIND_CREATE_MEMPOOL(context, redzones, zeroed) ((void) 0)
#define VALGRIND_DESTROY_MEMPOOL(context) ((void) 0)
