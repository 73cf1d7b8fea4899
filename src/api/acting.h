/*
 * acting.h
 *		Giving up a superuser's privileges, in a private function that looks at users' SQL.
 */
#ifndef BACKFILL_ACTING_H
#define BACKFILL_ACTING_H

#include "fmgr.h"

#include "store/identity.h"

typedef struct Act
{
	Identity previous;
	ErrorContextCallback *context;
	ErrorContextCallback note;
} Act;

/*
 * Become the role that is the function's first argument, under the settings that are its second.
 * Errors get the context of the user's SQL and of the asset, if one is given, and none of ours.
 */
extern void act_begin(Act *act, FunctionCallInfo fcinfo, const char *asset);
extern void act_end(const Act *act);

#endif
