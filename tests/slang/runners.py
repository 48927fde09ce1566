"""Two ways to dispatch a kernel on the bytes of its seven bindings. Both return those of `y`."""

import functools

import vulkan as vk
import wgpu

Y = 4
BINDING_TYPES = [*["read-only-storage"] * 4, "storage", "uniform", "uniform"]


@functools.cache
def wgpu_device():
    adapters = wgpu.gpu.enumerate_adapters_sync()
    adapter = next(adapter for adapter in adapters if adapter.info["backend_type"] == "Vulkan")
    return adapter.request_device_sync(required_features=["shader-f16"])


@functools.cache
def wgpu_pipeline(wgsl):
    gpu = wgpu_device()
    layout = gpu.create_bind_group_layout(
        entries=[
            {"binding": binding, "visibility": "COMPUTE", "buffer": {"type": kind}}
            for binding, kind in enumerate(BINDING_TYPES)
        ]
    )
    return layout, gpu.create_compute_pipeline(
        layout=gpu.create_pipeline_layout(bind_group_layouts=[layout]),
        compute={"module": gpu.create_shader_module(code=wgsl), "entry_point": "main"},
    )


def through_wgpu(wgsl, bindings, groups):
    gpu = wgpu_device()
    layout, pipeline = wgpu_pipeline(wgsl)
    usage = "STORAGE|UNIFORM|COPY_SRC"
    buffers = [gpu.create_buffer_with_data(data=data, usage=usage) for data in bindings]
    entries = [{"binding": i, "resource": {"buffer": buffer}} for i, buffer in enumerate(buffers)]
    encoder = gpu.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline)
    compute.set_bind_group(0, gpu.create_bind_group(layout=layout, entries=entries))
    compute.dispatch_workgroups(groups)
    compute.end()
    gpu.queue.submit([encoder.finish()])
    return gpu.queue.read_buffer(buffers[Y])


@functools.cache
def vulkan_device():
    """The first device, and a kind of memory that the host can map."""
    application = vk.VkApplicationInfo(apiVersion=vk.VK_MAKE_VERSION(1, 1, 0))
    instance = vk.vkCreateInstance(vk.VkInstanceCreateInfo(pApplicationInfo=application), None)
    physical = vk.vkEnumeratePhysicalDevices(instance)[0]
    memory = vk.vkGetPhysicalDeviceMemoryProperties(physical)
    coherent = vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
    kind = next(i for i, kind in enumerate(memory.memoryTypes) if kind.propertyFlags & coherent)
    queue = vk.VkDeviceQueueCreateInfo(pQueuePriorities=[1.0])
    return vk.vkCreateDevice(physical, vk.VkDeviceCreateInfo(pQueueCreateInfos=[queue]), None), kind


def through_vulkan(spirv, bindings, groups):
    """For float32. wgpu would translate the SPIR-V first, and gets this one wrong."""
    gpu, memory_kind = vulkan_device()

    def create(kind, **fields):
        return getattr(vk, f"vkCreate{kind}")(
            gpu, getattr(vk, f"Vk{kind}CreateInfo")(**fields), None
        )

    compute, bind_point = vk.VK_SHADER_STAGE_COMPUTE_BIT, vk.VK_PIPELINE_BIND_POINT_COMPUTE
    storage, uniform = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER
    types = [uniform if kind == "uniform" else storage for kind in BINDING_TYPES]
    slots = [vk.VkDescriptorSetLayoutBinding(i, kind, 1, compute) for i, kind in enumerate(types)]
    set_layout = create("DescriptorSetLayout", pBindings=slots)
    layout = create("PipelineLayout", pSetLayouts=[set_layout])
    module = create("ShaderModule", codeSize=len(spirv), pCode=spirv)
    stage = vk.VkPipelineShaderStageCreateInfo(stage=compute, module=module, pName="main")
    wanted = vk.VkComputePipelineCreateInfo(stage=stage, layout=layout)
    pipeline = vk.vkCreateComputePipelines(gpu, None, 1, [wanted], None)[0]

    sizes = [vk.VkDescriptorPoolSize(kind, 1) for kind in types]
    pool = create("DescriptorPool", maxSets=1, pPoolSizes=sizes)
    wanted = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[set_layout])
    descriptors = vk.vkAllocateDescriptorSets(gpu, wanted)[0]
    usage = vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
    mapped = []
    for i, data in enumerate(bindings):
        buffer = create("Buffer", size=len(data), usage=usage)
        size = vk.vkGetBufferMemoryRequirements(gpu, buffer).size
        wanted = vk.VkMemoryAllocateInfo(allocationSize=size, memoryTypeIndex=memory_kind)
        memory = vk.vkAllocateMemory(gpu, wanted, None)
        vk.vkBindBufferMemory(gpu, buffer, memory, 0)
        mapped.append(vk.vkMapMemory(gpu, memory, 0, len(data), 0))
        mapped[i][:] = data
        whole = [vk.VkDescriptorBufferInfo(buffer, 0, len(data))]
        write = vk.VkWriteDescriptorSet(
            dstSet=descriptors, dstBinding=i, descriptorType=types[i], pBufferInfo=whole
        )
        vk.vkUpdateDescriptorSets(gpu, 1, [write], 0, None)

    wanted = vk.VkCommandBufferAllocateInfo(commandPool=create("CommandPool"), commandBufferCount=1)
    commands = vk.vkAllocateCommandBuffers(gpu, wanted)[0]
    vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
    vk.vkCmdBindPipeline(commands, bind_point, pipeline)
    vk.vkCmdBindDescriptorSets(commands, bind_point, layout, 0, 1, [descriptors], 0, None)
    vk.vkCmdDispatch(commands, groups, 1, 1)
    vk.vkEndCommandBuffer(commands)
    queue = vk.vkGetDeviceQueue(gpu, 0, 0)
    vk.vkQueueSubmit(queue, 1, [vk.VkSubmitInfo(pCommandBuffers=[commands])], None)
    vk.vkQueueWaitIdle(queue)
    return mapped[Y]
