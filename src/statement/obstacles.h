/*
 * obstacles.h
 *		What lets a table's changes be saved, but keeps them from being undone.
 */
#ifndef BACKFILL_OBSTACLES_H
#define BACKFILL_OBSTACLES_H

/* Neither function takes a lock on the table. */

/* The name of a rule that is not disabled, for TRIGGER_TYPE_INSERT and the like, or NULL. */
extern char *obstacle_rule(Oid relid, int events);

/* Whether row security applies to the current user. */
extern bool obstacle_row_security(Oid relid);

#endif
