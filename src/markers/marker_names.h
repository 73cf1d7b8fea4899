/*
 * marker_names.h
 *		The names that markers may have: built-in ones, fields, and those that params define.
 */
#ifndef BACKFILL_MARKER_NAMES_H
#define BACKFILL_MARKER_NAMES_H

#include "markers/markers.h"

typedef struct MarkerNames
{
	int count;
	int own_count;    /* those of params and the fields, which come first, sorted by name */
	int hidden_count; /* the fields without a name of their own, which follow all "count" others */
	Marker *markers;
} MarkerNames;

/* What may surround the name in a reference. */
#define REFERENCE_SPACE " \t\r\n"

/* A name in {{ }}, without its namespace. */
typedef struct Reference
{
	const char *name;
	bool namespaced;
	bool builtin_only; /* backfill.name, which params do not redefine */
	bool closed;       /* the closing braces follow the name */
	int length;        /* through them if so, else to whatever follows the name */
} Reference;

/* Refuses bad params, which may be NULL. */
extern MarkerNames *marker_names_create(Jsonb *params, const Splitting *splitting);

/* The marker with that lower-case name, or NULL. */
extern const Marker *marker_names_find(const MarkerNames *names, const char *name,
									   bool builtin_only);

/* The same, or else the one that has this name in Airflow, unless a namespace comes before it. */
extern const Marker *marker_names_resolve(const MarkerNames *names, const Reference *reference);

/* For use in ereport(): say that the name is unknown, and hint at a known one like it. */
extern int errmsg_unknown_marker(const MarkerNames *names, const char *name, MarkerScope scope);

/* The length of the name that the text starts with, or 0. */
extern int marker_name_length(const char *text);

/* Does the text start with "{{" and a name? */
extern bool reference_parse(const char *text, Reference *reference);

/* Is the string one reference and nothing else? */
extern bool reference_is_whole(const char *string, Reference *reference);

/* The first thing in a string that is meant as a reference, unlike '{{1,2},{3,4}}', or NULL. */
extern const char *reference_find_within(const MarkerNames *names, const char *string);

/* These belong to the set, and are for replacing markers in text. */
extern const MarkerNames *markers_names(const MarkerSet *set);

/* The n of a marker's $n. As a literal it is text-valued, whatever its own type. */
extern int markers_number(MarkerSet *set, const Marker *marker, bool as_literal);

#endif
