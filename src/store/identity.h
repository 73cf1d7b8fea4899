/*
 * identity.h
 *		Acting as another role, under the settings that SQL was written with.
 */
#ifndef BACKFILL_IDENTITY_H
#define BACKFILL_IDENTITY_H

#include "utils/guc.h"
#include "utils/jsonb.h"

/* What to go back to. After an error, the abort does that. */
typedef struct Identity
{
	Oid user;
	int security_context;
	int guc_level;
} Identity;

extern Identity identity_assume(Oid role, int restrictions);
extern void identity_restore(Identity previous);

/* The settings that decide what SQL means, as an object of names and values. */
extern Jsonb *settings_capture(void);
extern void settings_apply(Jsonb *settings, GucAction action);

/* Until identity_restore. NULL gives the session's default. */
extern void settings_pin(const char *name, const char *value);

#endif
