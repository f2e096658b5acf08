// Makes mimalloc the allocator behind new and delete.
#include <mimalloc-new-delete.h>
