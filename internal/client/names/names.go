// Package names checks and completes the names of Pub/Sub resources.
package names

import (
	"fmt"
	"regexp"
	"strings"
)

// maxLength is checked apart from the patterns, since such a bound would swell them
// to half a megabyte.
const maxLength = 255

var (
	// A project is an ID, a number, or an ID scoped by a domain.
	projectPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:-]*$`)
	idPattern      = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9._~+%-]{2,}$`)
)

// Topic returns the full name of a topic. A short name needs a project.
func Topic(project, name string) (string, error) { return complete("topic", project, name) }

// Subscription returns the full name of a subscription. A short name needs a project.
func Subscription(project, name string) (string, error) {
	return complete("subscription", project, name)
}

// Snapshot returns the full name of a snapshot. A short name needs a project.
func Snapshot(project, name string) (string, error) { return complete("snapshot", project, name) }

// Project returns the project of a full name.
func Project(full string) string {
	project, _, _ := strings.Cut(strings.TrimPrefix(full, "projects/"), "/")
	return project
}

// ID returns the last part of a full name.
func ID(full string) string { return full[strings.LastIndexByte(full, '/')+1:] }

func complete(kind, project, name string) (string, error) {
	id := name
	switch parts := strings.SplitN(name, "/", 5); {
	case len(parts) == 4 && parts[0] == "projects" && parts[2] == kind+"s":
		project, id = parts[1], parts[3]
	case len(parts) > 1 || name == "":
		return "", fmt.Errorf("%.300q is not a %s name: write projects/PROJECT/%ss/NAME", name, kind, kind)
	case project == "":
		return "", fmt.Errorf("%s %.300q has no project: write projects/PROJECT/%ss/NAME", kind, name, kind)
	}
	if len(project) > maxLength || !projectPattern.MatchString(project) {
		return "", fmt.Errorf("%s %.300q: %.300q is not a project ID or number", kind, name, project)
	}
	if len(id) > maxLength || !idPattern.MatchString(id) || strings.HasPrefix(id, "goog") {
		return "", fmt.Errorf(`%s %.300q: a name has 3 to 255 letters, digits or -_.~+%%, and starts with a letter but not with "goog"`, kind, name)
	}
	return "projects/" + project + "/" + kind + "s/" + id, nil
}
