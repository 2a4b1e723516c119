package connector_test

import (
	"fmt"

	"github.com/beampubsub/beampubsub/connector"
)

func ExampleMessage_SetAttribute() {
	var received connector.Message // Its Attributes are nil.
	received.SetAttribute("region", "eu")

	checked := received
	checked.SetAttribute("checked", "yes")
	fmt.Println(received.Attributes, checked.Attributes)
	// Output: map[region:eu] map[checked:yes region:eu]
}
