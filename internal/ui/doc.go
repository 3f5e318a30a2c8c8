// Package ui is the web view: a server on loopback that calls the cluster through client, with its user's rights, and makes
// a page of each answer. The browser asks for its page again and again, and merges in what has changed.
// Of Heddle's other packages it imports api, format and resource.
//
// static/lib has unchanged files from the npm packages idiomorph 0.8.0 and uplot 1.6.32, each with its licence.
package ui

//go:generate go tool templ generate -include-version=false
