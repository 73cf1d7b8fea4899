/*
 * uses.h
 *		What a script does to the rows that other assets can see.
 *
 * A reach says which rows are written, but not whether they are lost, loaded anew or only changed
 * in some columns. A *use* is an access with that added.
 */
#ifndef BACKFILL_USES_H
#define BACKFILL_USES_H

#include "reach/limits.h"

typedef enum UseKind
{
	USE_READ,   /* but not of rows that the same run has just inserted */
	USE_LOAD,   /* it adds rows, or removes those that it then puts back */
	USE_UPDATE, /* it changes rows and adds none */
	USE_DELETE, /* it may remove rows for good */
	USE_EMPTY   /* it clears the table, or a fixed part that it fills again */
} UseKind;

typedef struct Use
{
	UseKind kind;
	Access *access;
	bool has_columns; /* otherwise any column may be read or changed */
	List *columns;    /* their names, as String nodes */
} Use;

/* A list of Use. This analyses the script, as reach_of_script does. */
extern List *uses_of_script(Script *script, const Slice *run);

extern char *uses_to_text(const List *uses);
extern List *uses_from_text(const char *text);

/* The tables that are used in this way, as char *. */
extern List *uses_tables(const List *uses, UseKind kind);

#endif
