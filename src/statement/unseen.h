/*
 * unseen.h
 *		Refusing the SQL whose writes capture.c would not see.
 */
#ifndef BACKFILL_UNSEEN_H
#define BACKFILL_UNSEEN_H

#include "nodes/parsenodes.h"
#include "nodes/plannodes.h"

/* A table that a query writes. */
typedef struct TableWrite
{
	Oid relid;
	bool has_children;   /* its partitions or inheritance children may be written too */
	int events;          /* TRIGGER_TYPE_INSERT and the like */
	Bitmapset *assigned; /* the numbers of the columns that it updates; NULL if they are unknown */
} TableWrite;

/* TRIGGER_TYPE_INSERT for CMD_INSERT, and so on; 0 for a command that fires no trigger itself. */
extern int event_of_command(CmdType command);

/* The TableWrites of a rewritten query and of its WITH clause. */
extern List *table_writes_of(const Query *query);

/* The name of the temporary relation that a utility command creates, or NULL. */
extern char *temporary_made_by(const Node *command);

/* The rest raise 0A000, or do nothing. */

/*
 * A utility command, raw or analysed. Relations that do not exist pass, as do those whose names are
 * among the String nodes of "temporary".
 */
extern void unseen_check_command(const Node *command, const List *temporary);

/* A rewritten query of any kind, without its targets' children. The plan may be NULL. */
extern void unseen_check_query(const Query *query, const PlannedStmt *plan, const List *temporary);

/* One of the children of a table that is written. It takes no lock. */
extern void unseen_check_child(Oid relid);

#endif
