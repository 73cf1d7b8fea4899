/*
 * airflow.h
 *		Airflow's template variables, as other names for markers.
 */
#ifndef BACKFILL_AIRFLOW_H
#define BACKFILL_AIRFLOW_H

#include "markers/marker_names.h"

/* The built-in marker that the name stands for, or NULL. */
extern const char *airflow_alias(const char *name);

/* The same, or else a marker that comes near to one of Airflow's other variables. */
extern const char *airflow_nearest(const char *name);

/*
 * Does the text start with {{ variable | filter }}, of a kind that a marker can stand for? If that
 * marker must be read as another type, *type is set. False if params define the variable.
 */
extern bool airflow_parse_filtered(const MarkerNames *names, const char *text, Reference *reference,
								   const char **type);

/* The first reference in a string to one of Airflow's variables. */
extern bool airflow_find_within(const char *string, Reference *reference);

#endif
