// Package status tests what a job's status page says of each kind of trouble. Each job has a process of its own, as the status does.
package status
