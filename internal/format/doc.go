// Package format words the API's values for people, so that the commands and the web view say the same.
// Its functions give "" for what is unset. Of Heddle's packages it imports api, client and resource.
package format
