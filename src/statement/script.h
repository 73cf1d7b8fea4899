/*
 * script.h
 *		The inside of a Script.
 */
#ifndef BACKFILL_SCRIPT_H
#define BACKFILL_SCRIPT_H

#include "statement/execution.h"

struct Script
{
	MemoryContext context;
	MarkerSet *markers;
	List *statements; /* of KeptStatement */
	List *checks;     /* likewise */
	bool skip_unchanged;
};

#endif
