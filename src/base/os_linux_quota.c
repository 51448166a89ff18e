/* Counts the processors that the process can keep busy, from its affinity and cgroup CPU quota. */
#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/os.h"
#include "base/text.h"

enum { LINE = 2 * PATH_MAX, NO_QUOTA = INT_MAX };

/* Reads the first two numbers of a file. A missing number, or "max", reads as 0. */
static void read_numbers(const char *folder, const char *name, long long out[2])
{
    char path[LINE + 32], text[64] = "", *end;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file && !fgets(text, sizeof text, file)) *text = 0;
    if (file) fclose(file);
    out[0] = strtoll(text, &end, 10);
    out[1] = strtoll(end, NULL, 10);
}

/* Returns the quota of the cgroup in `folder`, in processors, rounded up. */
static size_t quota_of(const char *folder, bool is_version_2)
{
    long long numbers[3]; /* The quota, and then its period. */
    read_numbers(folder, is_version_2 ? "cpu.max" : "cpu.cfs_quota_us", numbers);
    if (!is_version_2) read_numbers(folder, "cpu.cfs_period_us", numbers + 1);
    return numbers[0] > 0 && numbers[1] > 0 ? (size_t)((numbers[0] - 1) / numbers[1] + 1)
                                            : NO_QUOTA;
}

static bool lists_cpu(char *names)
{
    for (const char *name; (name = strsep(&names, ",\n"));)
        if (kb_equal(name, "cpu")) return true;
    return false;
}

/* Returns the lowest quota of the cgroup `group` and its ancestors, within one mount. `line`, from
 * mountinfo, is "id parent device root mount-point options... - type source options". */
static size_t quota_under(char *line, const char *group, bool is_version_2)
{
    char *type = strstr(line, " - "), *fields[5], folder[LINE];
    if (!type || !kb_starts_with(type, is_version_2 ? " - cgroup2 " : " - cgroup ") ||
        (!is_version_2 && !lists_cpu(strrchr(type, ' ') + 1)))
        return NO_QUOTA;
    for (size_t i = 0; i < KB_COUNT(fields); i++)
        if (!(fields[i] = strsep(&line, " "))) return NO_QUOTA;
    size_t root = kb_equal(fields[3], "/") ? 0 : strlen(fields[3]), least = NO_QUOTA;
    if (strncmp(group, fields[3], root) != 0 || (group[root] && group[root] != '/'))
        return NO_QUOTA;
    snprintf(folder, sizeof folder, "%s%s/", fields[4], group + root);
    for (char *slash; (slash = strrchr(folder, '/')) && slash >= folder + strlen(fields[4]);) {
        *slash = 0;
        least = kb_least(least, quota_of(folder, is_version_2));
    }
    return least;
}

/* Returns the process's least quota. Each line of /proc/self/cgroup is "id:controllers:group", with
 * no controllers in cgroup version 2. */
static size_t least_quota(void)
{
    size_t least = NO_QUOTA;
    char line[LINE], mount[LINE];
    FILE *groups = fopen("/proc/self/cgroup", "re");
    while (groups && fgets(line, sizeof line, groups)) {
        char *group = line;
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        bool is_version_2 = group && !*controllers;
        if (!group || (!is_version_2 && !lists_cpu(controllers))) continue;
        group[strcspn(group, "\n")] = 0;
        FILE *mounts = fopen("/proc/self/mountinfo", "re");
        while (mounts && fgets(mount, sizeof mount, mounts))
            least = kb_least(least, quota_under(mount, group, is_version_2));
        if (mounts) fclose(mounts);
    }
    if (groups) fclose(groups);
    return least;
}

int kb_os_threads_asked_for(void)
{
    const char *setting = kb_os_variable("KERNBIND_THREADS");
    char *end;
    long count = setting ? strtol(setting, &end, 10) : 0;
    return count > 0 && count <= KB_OS_MOST_THREADS && !*end ? (int)count : 0;
}

int kb_os_processor_count(void)
{
    static atomic_size_t quota;
    int asked = kb_os_threads_asked_for();
    if (asked) return asked;
    if (!atomic_load(&quota)) atomic_store(&quota, least_quota());
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return 1;
    return (int)kb_least((size_t)CPU_COUNT(&allowed), atomic_load(&quota));
}
