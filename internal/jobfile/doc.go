// Package jobfile turns the words in which users describe a job into its
// specification: whole job files, and single settings, which flags share with
// them. It leaves defaults to the manager. Of Heddle's packages it imports api,
// hostlist, job, resource, suggest and yamlfile.
package jobfile
