/*
 * foreign_references.h
 *		Strings that name a marker in the template syntax of another tool.
 */
#ifndef BACKFILL_FOREIGN_REFERENCES_H
#define BACKFILL_FOREIGN_REFERENCES_H

#include "markers/marker_names.h"

typedef struct ForeignReference
{
	const Marker *marker; /* NULL if the string names none */
	bool is_certain;      /* it can mean nothing but that marker's value */
	const char *missing;  /* if it names a parameter that is not there, as params.shpo does */
} ForeignReference;

/* Read the whole of a string as one reference, such as ${shop} or {{ params.shop }}. */
extern ForeignReference foreign_reference_read(const MarkerNames *names, const char *string);

/* If the whole text is Airflow's {{ params.key }} or {{ params['key'] }}, the key; else NULL. */
extern const char *foreign_reference_params_key(const char *text);

/* The marker of the first certain reference in a longer string, such as '%${shop}%', or NULL. */
extern const Marker *foreign_reference_find_within(const MarkerNames *names, const char *string);

#endif
