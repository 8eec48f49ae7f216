/* Plugins that stay closed until one of their ops is first used, because their libraries are large or seldom needed:
 *
 *     TENON_ON_DEMAND("all_reduce,broadcast");
 *
 * Tenon reads the list from the file without loading it. Such a plugin serves every backend of its device, after that
 * backend's own plugins. Plain C99. */
#ifndef TENON_PLUGIN_ON_DEMAND_H
#define TENON_PLUGIN_ON_DEMAND_H

#define TENON_ON_DEMAND_SECTION ".tenon_on_demand"

/* `ops` is a string literal of op names, separated by commas. Use it once in a plugin. */
#define TENON_ON_DEMAND(ops) \
    __attribute__((used, section(TENON_ON_DEMAND_SECTION))) static const char tenon_on_demand_ops[] = ops

#endif
